"""Phrases that the findings share."""


def steps(first: int, last: int) -> str:
    return f"at step {last:,}" if first == last else f"between steps {first:,} and {last:,}"


def tensor(name: str) -> str:
    source, _, own = name.partition("/")
    forms = {"gradients": "the gradient of {}", "activations": "the output of {}", "arrays": "the array {}"}
    return forms.get(source, "{}").format(own) if own else f"the {name}"


def others(count: int, noun: str) -> str:
    return f" (and {count:,} other {noun}{'s' * (count > 1)})" if count > 0 else ""
