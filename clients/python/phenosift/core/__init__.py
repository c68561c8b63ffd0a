"""What the client and the services share: errors, the matrix, parameters, resource names and the model file."""
