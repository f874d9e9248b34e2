"""The wear paper's classifier of wear states."""
