"""Views of measured runs.

`sections` and `comparison` turn runs and verdicts into the plain blocks of `document`. `terminal`,
`markdown` and `html` each draw any such document.
"""
