"""What a user gives as input: listings, manifests and labels."""
