"""The stages of `infer`, in order. The algorithms are in the layers below."""
