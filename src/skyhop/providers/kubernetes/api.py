"""Calls one context's API server, and says its failures in the core's terms."""

import email.utils
import json
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from skyhop.base import wording
from skyhop.base.version import VERSION
from skyhop.providers.errors import Denied, Invalid, ProviderError, QuotaExceeded, Transient
from skyhop.providers.kubernetes.credentials import Credentials
from skyhop.providers.kubernetes.kubeconfig import KubeContext
from skyhop.providers.kubernetes.objects import Named, Page
from skyhop.providers.kubernetes.streams import Access, tls_context

if TYPE_CHECKING:  # `exec` and `logs` only open streams, and are spared its import
    import httpx

T = TypeVar("T")

PAGE_SIZE = 500
GROUPS = {
    "roles": "rbac.authorization.k8s.io",
    "rolebindings": "rbac.authorization.k8s.io",
    "ingresses": "networking.k8s.io",
    "runtimeclasses": "node.k8s.io",
    "selfsubjectaccessreviews": "authorization.k8s.io",
}
_REPLY_SECONDS, _CONNECT_SECONDS = 60, 5
_CONTENT_TYPES = {"PATCH": "application/merge-patch+json", "APPLY": "application/apply-patch+yaml"}


class Absent(Invalid):
    """The API server itself says that there is no such object."""

    scope = "region"


class Exists(Transient):
    """An object of that name is there already."""


class _Silence(Transient):
    """The server did not answer in time."""


def path_of(resource: str, namespace: str | None = None, name: str | None = None) -> str:
    root = f"/apis/{GROUPS[resource]}/v1" if resource in GROUPS else "/api/v1"
    return "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", resource, name]))


class Api:
    def __init__(self, context: KubeContext, private_folder: str) -> None:
        self.context = context
        self.credentials = Credentials(context)
        self.private_folder = private_folder
        self._turn = threading.Lock()
        self._clients: dict[str, httpx.Client] = {}
        self._skew = 0.0

    def now(self) -> float:
        """By the server's clock, which stamps its objects."""
        return time.time() + self._skew

    def find(self, path: str, shape: type[T]) -> T | None:
        try:
            return self.read("GET", path, shape, {})
        except Absent:
            return None

    def list(self, path: str, shape: type[T], labels: str = "", fields: str = "") -> Iterator[T]:
        query = {"limit": str(PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        while True:
            page = self.read("GET", path, Page[shape], query)  # type: ignore[valid-type]
            yield from page.items
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def create(self, path: str, body: Mapping[str, Any]) -> None:
        self.send("POST", path, {"fieldValidation": "Strict"}, body)

    def apply(self, path: str, body: Mapping[str, Any]) -> Named:
        """Makes the object, or brings it into line."""
        query = {"fieldManager": "skyhop", "force": "true", "fieldValidation": "Strict"}
        return self._decode(self.send("APPLY", path, query, body), Named)

    def delete(self, path: str, **query: str) -> None:
        try:
            self.send("DELETE", path, query)
        except Absent:
            return

    def send(self, method: str, path: str, query: Mapping[str, str], body: object = None) -> bytes:
        access = self.credentials.access()
        reply = self._request(access, method, path, query, body)
        if reply.status_code == 401:
            reply = self._request(self.credentials.access(access), method, path, query, body)
        if stamp := email.utils.parsedate_tz(reply.headers.get("Date", "")):
            self._skew = email.utils.mktime_tz(stamp) - time.time()
        if not reply.is_success:
            raise self._refusal(reply)
        return reply.content

    def read(
        self, method: str, path: str, shape: type[T], query: Mapping[str, str], body: object = None
    ) -> T:
        """For a call that changes nothing."""
        try:
            return self._decode(self.send(method, path, query, body), shape)
        except Transient as error:  # a connection that was kept for reuse may have been dropped
            if error.retry_after or isinstance(error, _Silence):
                raise
            return self._decode(self.send(method, path, query, body), shape)

    def _decode(self, data: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.DecodeError as error:
            message = f"{self.context.name} gave a reply that is not Kubernetes's: {error}."
            raise Transient(message, "Check the server's address in the kubeconfig.") from None

    def _request(
        self, access: Access, method: str, path: str, query: Mapping[str, str], body: object
    ) -> "httpx.Response":
        import httpx

        name = self.context.name
        try:
            reply = self._client(access).request(
                "PATCH" if method == "APPLY" else method,
                access["server"] + path,
                params={key: value for key, value in query.items() if value},
                content=None if body is None else msgspec.json.encode(body),
                headers=[
                    *access["headers"],
                    ("Content-Type", _CONTENT_TYPES.get(method, "application/json")),
                ],
            )
        except (ssl.SSLError, httpx.InvalidURL) as error:
            message = f"Can't use the context {name}: its address or certificates are faulty."
            raise Denied(
                f"{message} {error}", "Fetch the kubeconfig again.", scope="region"
            ) from None
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            message = f"Can't reach {name} at {access['server']}: {cause}."
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise Denied(message, "Fetch the kubeconfig again.", scope="region") from None
            kind = _Silence if isinstance(error, httpx.TimeoutException) else Transient
            raise kind(message) from None
        # Its stream points back at it, so each page of a list would stay until a collection.
        reply.stream = httpx.ByteStream(b"")
        return reply

    def _client(self, access: Access) -> "httpx.Client":
        import httpx

        with self._turn:
            if access["certificate"] not in self._clients:
                self._clients[access["certificate"]] = httpx.Client(
                    verify=tls_context(access, self.private_folder),
                    proxy=access["proxy"] or None,
                    trust_env=False,
                    timeout=httpx.Timeout(_REPLY_SECONDS, connect=_CONNECT_SECONDS),
                    headers={"User-Agent": f"skyhop/{VERSION}", "Accept": "application/json"},
                )
            return self._clients[access["certificate"]]

    def _refusal(self, reply: "httpx.Response") -> ProviderError:
        code, name = reply.status_code, self.context.name
        try:
            status = json.loads(reply.content)
            reason, said = status.get("reason"), status["message"]
        except (ValueError, KeyError, AttributeError):  # it comes from a proxy on the way
            reason, said = None, f"HTTP {code} {reply.text[:200]}".strip()
        message = f"{name} says: {wording.one_line(said, 2000).rstrip('.')}."
        if reason == "NotFound":
            return Absent(message)
        if reason == "AlreadyExists":
            return Exists(message)
        if code == 401:
            remedy = "Log in again, or fetch a new kubeconfig."
            return Denied(f"{name} does not accept your credentials.", remedy, scope="region")
        if code == 403 and "exceeded quota" in said:
            return QuotaExceeded(message, "Ask for less, or for a larger ResourceQuota.")
        if code == 403:
            remedy = "`skyhop check k8s` names the missing rights." * (" cannot " in said)
            return Denied(message, remedy, scope="region")
        if code in (400, 413, 422) or "failed to create typed patch" in said:
            remedy = "Check pod_config, custom_metadata, labels and volumes."
            return Invalid(message, remedy, scope="region")
        pause = reply.headers.get("Retry-After", "")
        return Transient(message, retry_after=float(pause) if pause.isdigit() else None)
