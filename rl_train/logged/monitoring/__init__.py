"""`logged monitor`: how a service is doing, from its log."""
