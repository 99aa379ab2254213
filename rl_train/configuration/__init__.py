"""From gin files to checked objects, and back to a record of every value in effect."""
