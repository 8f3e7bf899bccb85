"""Who signed a request, and what the policies let an instance do."""

import base64
import email.utils
import functools
import hashlib
import json
import os
import re
import time

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.lab.emulator import RSA_BITS
from tests.lab.oci.state import HOME, TENANCY, not_found, refuse, require

USER = "ocid1.user.oc1..aaaatester"

_VERBS = ("inspect", "read", "use", "manage")
_STATEMENT = re.compile(
    r"Allow any-user to (inspect|read|use|manage) ([-a-z]+) in (?:tenancy|compartment id (\S+))"
    r"(?: where (.+))?"
)
_VARIABLES = ("principal.id", "principal.type", "principal.compartment.id", "operation")
_KNOWN = {"target.stream.id", *(f"request.{name}" for name in _VARIABLES)}


@functools.cache
def private_key(_name):
    return rsa.generate_private_key(65537, RSA_BITS)


def pem(key, phrase=None):
    lock = serialization.BestAvailableEncryption(phrase) if phrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


def fingerprint(key):
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return hashlib.md5(key.public_key().public_bytes(*form)).digest().hex(":")


def _unauthenticated():
    message = (
        "The required information to complete authentication was not provided or was incorrect."
    )
    refuse(401, "NotAuthenticated", message)


def _verify(request, public_key, signature, needs_host=True):
    names = signature["headers"].split()
    needed = {"date", "(request-target)", *["host"] * needs_host}
    if request.method in ("POST", "PUT"):
        needed |= {"content-length", "content-type", "x-content-sha256"}
        digest = base64.b64encode(hashlib.sha256(request.body).digest()).decode()
        if request.headers["x-content-sha256"] != digest:
            _unauthenticated()
    if not needed <= set(names):
        _unauthenticated()
    age = time.time() - email.utils.parsedate_to_datetime(request.headers["date"]).timestamp()
    target = f"{request.method.lower()} /{request.url.split('/', 3)[3]}"
    text = "\n".join(f"{n}: {target if n[0] == '(' else request.headers[n]}" for n in names)
    try:
        proof = base64.b64decode(signature["signature"])
        public_key.verify(proof, text.encode(), padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        _unauthenticated()
    if abs(age) > 300 or signature["algorithm"] != "rsa-sha256":
        _unauthenticated()


def _signature(request):
    header = request.headers.get("Authorization", "")
    return dict(re.findall(r'(\w+)="(.*?)"', header)) if "keyId=" in header else _unauthenticated()


def _holds(condition, facts):
    """Raises ValueError for what is no condition."""
    if group := re.fullmatch(r"(all|any) ?\{(.*)\}", condition.strip()):
        parts, depth = [""], 0
        for character in group[2]:
            depth += {"{": 1, "}": -1}.get(character, 0)
            if character == "," and not depth:
                parts.append("")
            else:
                parts[-1] += character
        results = [_holds(part, facts) for part in parts]
        return all(results) if group[1] == "all" else any(results)
    comparison = re.fullmatch(r"([.\w]+) ?= ?'([^']+)'", condition.strip())
    if not comparison or comparison[1] not in _KNOWN:
        raise ValueError(condition)
    return facts.get(comparison[1]) == comparison[2]


class Iam:
    def __init__(self, cloud):
        self._cloud, self._state = cloud, cloud.state
        key = private_key("user")
        self.keys = {f"{TENANCY}/{USER}/{fingerprint(key)}": (USER, key.public_key(), None)}
        """By key id: the principal, its public key, and when that expires."""
        self.launchers_tag = {"skyhop": {"role": "controller"}}
        """What a dynamic group matches, whose instances have the user's rights."""
        self.certificates = {}
        """From each leaf that the metadata service gave out to its instance."""

    def issue(self, principal, public_key, seconds=1200):
        claims = {"sub": principal, "iat": int(time.time()), "exp": int(time.time() + seconds)}
        parts = (b'{"alg":"RS256"}', json.dumps(claims).encode(), os.urandom(16))
        token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        self.keys[f"ST${token}"] = principal, public_key, claims["exp"]
        return token

    def authenticate(self, request):
        signature = _signature(request)
        principal, key, expiry = self.keys.get(signature["keyId"]) or _unauthenticated()
        _verify(request, key, signature)
        if expiry and time.time() >= expiry:
            _unauthenticated()
        tags = self._state.resources.get(principal, {}).get("definedTags")
        return USER if tags == self.launchers_tag else principal

    def federate(self, request):
        body, signature = request.json(), _signature(request)
        leaf = x509.load_der_x509_certificate(base64.b64decode(body["certificate"]))
        key_id = f"{TENANCY}/fed-x509/{leaf.fingerprint(hashes.SHA1()).hex(':').upper()}"
        is_known = leaf in self.certificates and body["intermediateCertificates"]
        if not is_known or signature["keyId"] != key_id:
            _unauthenticated()
        _verify(request, leaf.public_key(), signature, needs_host=False)
        key = serialization.load_der_public_key(base64.b64decode(body["publicKey"]))
        return {"token": self.issue(self.certificates[leaf], key)}

    def authorise(self, instance, operation, region, ocid):
        """The rights that each operation needs are those of Oracle's policy reference."""
        kind = "stream" if operation in ("create_cursor", "get_messages") else "instance"
        target = self._state.get(kind, region, ocid)
        here = target["compartmentId"]
        subnet = getattr(target, "subnet", target)["compartmentId"]
        needs = {
            "get_instance": [("read", "instances", here)],
            "instance_action": [("use", "instances", here)],
            "terminate_instance": [
                ("manage", "instances", here),
                ("use", "vnics", here),
                ("use", "subnets", subnet),
            ],
            "create_cursor": [("use", "stream-pull", here)],
            "get_messages": [("use", "stream-pull", here)],
        }
        facts = {
            "request.principal.id": instance,
            "request.principal.type": "instance",
            "request.principal.compartment.id": self._state.resources[instance]["compartmentId"],
            "request.operation": operation.title().replace("_", ""),
            "target.stream.id": ocid if kind == "stream" else None,
        }
        statements = [
            _STATEMENT.fullmatch(text)
            for policy in self._state.living("policy")
            for text in policy["statements"]
        ]
        for verb, resources, compartment in needs.get(operation) or not_found():
            if not any(
                _VERBS.index(each[1]) >= _VERBS.index(verb)
                and each[2] == resources
                and each[3] in (None, compartment)
                and (not each[4] or _holds(each[4], facts))
                for each in statements
            ):
                not_found()

    def list_region_subscriptions(self, call, tenancy):
        if tenancy != TENANCY:
            not_found()
        return [
            {"regionKey": n[3:6], "regionName": n, "status": "READY", "isHomeRegion": n == HOME}
            for n in self._cloud.subscribed
        ]

    def list_policies(self, call):
        return self._state.listed("policy", call._replace(region=HOME))

    def create_policy(self, call):
        self._check(call, call.body["compartmentId"])
        if self._state.living("policy", name=call.body["name"]):
            refuse(409, "PolicyAlreadyExists", "A policy of that name exists.")
        return self._state.add("policy", HOME, call.body, "ACTIVE")

    def get_policy(self, call, ocid):
        return self._state.get("policy", HOME, ocid)

    def update_policy(self, call, ocid):
        policy = self.get_policy(call, ocid)
        self._check(call, policy["compartmentId"])
        policy.update(call.body)
        return policy

    def delete_policy(self, call, ocid):
        self._check(call, None)
        del self._state.resources[self.get_policy(call, ocid)["id"]]

    def _check(self, call, attached_to):
        if call.region != HOME:
            refuse(403, "NotAllowed", "Please go to your home region to make changes.")
        for text in (call.body or {}).get("statements", ()):
            parts = _STATEMENT.fullmatch(text)
            require(parts, f"The statement can't be parsed: {text}")
            require(attached_to in (TENANCY, parts[3]), "It speaks of another compartment.")
            try:
                parts[4] and _holds(parts[4], {})
            except ValueError as error:
                require(False, f"Invalid condition {error}.")
