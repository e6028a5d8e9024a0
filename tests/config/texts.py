"""Small configs, each with the given text on line 3."""


def in_behavior(text):
    return f"behaviors:\n  A:\n    {{{text}}}"


def in_lesson(criteria):
    lessons = f"[{{value: 1, completion_criteria: {criteria}}}, {{value: 2}}]"
    return f"behaviors: {{Ball: }}\nenvironment_parameters:\n  p: {{curriculum: {lessons}}}"


def in_parameter(text):
    return f"debug: no\nenvironment_parameters:\n  p: {text}"
