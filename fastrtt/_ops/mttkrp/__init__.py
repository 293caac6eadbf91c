"""Products of a tensor with the factors of a CP model, which lie as in `lanes.py`."""
