"""How a provider says what went wrong. The core acts on the type and scope, never on the text."""

from collections.abc import Sequence
from typing import Literal

from skyhop.base.errors import SkyhopError
from skyhop.providers.values import Allocation

Scope = Literal["zone", "region", "cloud"]


class ProviderError(SkyhopError):
    """`scope` is how far failover must go. `every_type` rules out other machines there too."""

    scope: Scope = "cloud"
    every_type = True

    def __init__(
        self,
        message: str,
        remedy: str = "",
        *,
        scope: Scope | None = None,
        every_type: bool | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, remedy)
        self.scope = scope or self.scope
        self.every_type = self.every_type if every_type is None else every_type
        self.retry_after = retry_after


class NoCapacity(ProviderError):
    """The place has no such machine to give just now."""

    scope = "zone"
    every_type = False


class QuotaExceeded(ProviderError):
    """The account may not have more of this."""

    scope = "region"
    every_type = False


class Denied(ProviderError):
    """Credentials are absent, expired, or lack a right."""


class Misconfigured(Denied):
    """A setting is wrong. Unlike a cloud that was never set up, it may well have machines."""


class Invalid(ProviderError):
    """The request is wrong, and no retry will mend it."""


class Transient(ProviderError):
    """The call may be repeated, and may or may not have had its effect."""

    scope = "region"


class PartlyListed(Transient):
    """From `observe(None)`, when some places answered and others did not."""

    def __init__(self, message: str, found: Sequence[Allocation]) -> None:
        super().__init__(message)
        self.found = found


def arm_warning(instance_type: str) -> str:
    return f"{instance_type} has Arm processors. If your programs need x86, name an instance_type."
