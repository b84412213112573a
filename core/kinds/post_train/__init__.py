"""post_train"""
