"""What is looked up, refused or announced before anything is rented."""
