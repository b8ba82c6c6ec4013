"""Views of measured runs.

`sections` and `comparison` turn runs into the plain blocks of `document`. `terminal`, `markdown`
and `html` each draw any such document.
"""
