"""When each piece of each layer runs, and where its bytes lie."""
