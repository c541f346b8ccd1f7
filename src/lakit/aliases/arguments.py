"""Arguments, attributes and flags that an earlier release knew under another name."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T", bound=Callable[..., Any])


def renamed(**new_names: str) -> Callable[[T], T]:
    """Lets a function take `old=` for `new=`. A class also gets the old names as attributes."""

    def decorate(subject: T) -> T:
        if isinstance(subject, type):
            for old, new in new_names.items():
                setattr(subject, old, _attribute(new))
            subject.__init__ = decorate(subject.__init__)  # type: ignore[misc]
            return cast(T, subject)

        @functools.wraps(subject)
        def call(*arguments: Any, **keywords: Any) -> Any:
            # An old name wins, since `dataclasses.replace` passes the new one too.
            moved = {new: keywords.pop(old) for old, new in new_names.items() if old in keywords}
            return subject(*arguments, **keywords | moved)

        vars(call)["renamed"] = new_names
        return cast(T, call)

    return decorate


def renamed_flag(old: str, new: str) -> Callable[[T], T]:
    """A hidden option that gives the option `new` its value."""
    import click  # late: the library does not need it

    def forward(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.default_map = {**(context.default_map or {}), new[2:].replace("-", "_"): value}

    return click.option(old, hidden=True, is_eager=True, expose_value=False, callback=forward)


def _attribute(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))
