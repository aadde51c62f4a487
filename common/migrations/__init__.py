"""The versions of every stored format, and the migrations between them."""
