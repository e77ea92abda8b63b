"""From an instance model's logits to objects with lasting ids."""
