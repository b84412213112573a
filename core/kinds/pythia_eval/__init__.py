"""pythia_eval"""
