"""Asking a person about rows, in their browser.

``answer_file`` keeps the answers, ``interview`` puts the questions, and ``server`` carries both
between this process and the page, which is ``ask.html`` with its script and its style.
"""
