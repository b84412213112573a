"""checkpoint_eval"""
