"""Reading tables as people, spreadsheets and data loggers save them."""
