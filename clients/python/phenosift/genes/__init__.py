"""What is known of gene ids."""
