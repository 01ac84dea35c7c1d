"""Almond's model as he states it, with his override policy and his open problems."""
