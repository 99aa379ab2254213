"""What people read: the page, the table and the plot style that all reports share."""
