"""The models that graphtide is compared with. They run in their own environment and cannot import graphtide."""
