"""Who may do what: tokens, service accounts, roles, the project's policy, and OS Login."""

import base64
import fnmatch
import functools
import re
import secrets
import urllib.parse

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.lab.emulator import RSA_BITS, Reply
from tests.lab.gcp.state import PROJECT, ROOT, refusal, status_refusal

ROBOT = f"launcher@{PROJECT}.iam.gserviceaccount.com"
PERSON = "pilot@example.invalid"
REFRESH_TOKEN = "lab-refresh-token"
ALL_APIS = "https://www.googleapis.com/auth/cloud-platform"

_READS = ("compute.*.get", "compute.*.list")
_ROLES = {
    "roles/owner": ("*",),
    "roles/compute.viewer": _READS,
    "roles/compute.instanceAdmin.v1": (*_READS, "compute.instance*", "compute.disks.*"),
    "roles/compute.securityAdmin": ("compute.firewalls.*",),
    "roles/iam.serviceAccountUser": ("iam.serviceAccounts.get", "iam.serviceAccounts.actAs"),
    "roles/tpu.admin": ("tpu.*",),
}


@functools.cache
def key_pair():
    key, pem = rsa.generate_private_key(65537, RSA_BITS), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    return private.decode(), public


class Directory:
    def __init__(self):
        self.tokens, self.accounts, self.roles, self.profiles = {}, {}, {}, {}
        self.bindings, self._edition = [], 0
        self.is_revoked, self.refresh_token = False, REFRESH_TOKEN
        self.give_users("roles/owner")

    def give_users(self, *roles):
        members = [f"serviceAccount:{ROBOT}", f"user:{PERSON}"]
        self.bindings = [each for each in self.bindings if each["members"] != members]
        self.bindings += [{"role": role, "members": members} for role in roles]

    def grant(self, request):
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        email, scopes = PERSON * (form.get("refresh_token") == self.refresh_token), [ALL_APIS]
        if form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            claims = jwt.decode(form["assertion"], key_pair()[1], clock_skew_in_seconds=60)
            email, scopes = claims["iss"], claims["scope"].split()
        if self.is_revoked or email not in (ROBOT, PERSON):
            said = "Token has been expired or revoked."
            return Reply(400, {"error": "invalid_grant", "error_description": said})
        return Reply(200, self.issue(email, scopes))

    def issue(self, email, scopes):
        token = f"ya29.{secrets.token_hex(12)}"
        self.tokens[token] = email if ALL_APIS in scopes else "nobody"
        return {"access_token": token, "expires_in": 3599, "token_type": "Bearer"}

    def principal(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.tokens:
            raise status_refusal(401, "Request had invalid authentication credentials.")
        return self.tokens[token]

    def allows(self, email, permission, resource=ROOT):
        for binding in self.bindings:
            custom = self.roles.get(binding["role"], {}).get("includedPermissions", ())
            patterns = _ROLES.get(binding["role"], custom)
            if (
                {f"user:{email}", f"serviceAccount:{email}"} & set(binding["members"])
                and any(fnmatch.fnmatchcase(permission, each) for each in patterns)
                and _holds(binding.get("condition"), resource)
            ):
                return True
        return False

    def require(self, email, permission, resource=ROOT):
        if not self.allows(email, permission, resource):
            raise refusal(403, "forbidden", f"Required '{permission}' permission for '{resource}'")

    def require_use(self, email, account):
        self.require(email, "iam.serviceAccounts.actAs", account)
        if account not in self.accounts:
            raise refusal(400, "invalid", f"The service account {account} was not found")

    def handlers(self):
        accounts, projects = "iam.projects.serviceAccounts", "cloudresourcemanager.projects"
        return {
            f"{accounts}.get": lambda call: self._named(self.accounts, call.path.split("/")[-1]),
            f"{accounts}.create": self._create_account,
            f"{accounts}.testIamPermissions": self._test,
            "iam.projects.roles.get": lambda call: self._named(self.roles, call.path),
            "iam.projects.roles.create": self._create_role,
            "iam.projects.roles.undelete": self._undelete_role,
            f"{projects}.testIamPermissions": self._test,
            f"{projects}.getIamPolicy": self._policy,
            f"{projects}.setIamPolicy": self._set_policy,
            "oslogin.users.importSshPublicKey": self._import_key,
            "oauth2.userinfo.get": self._person,
        }

    def _person(self, call):
        if call.principal != PERSON:
            raise status_refusal(401, "The token lacks the scope userinfo.email.")
        return {"email": PERSON}

    def _named(self, known, name):
        if name not in known:
            raise status_refusal(404, f"Unknown {name}")
        return known[name]

    def _create_account(self, call):
        email = f"{call.body['accountId']}@{PROJECT}.iam.gserviceaccount.com"
        if not re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", call.body["accountId"]):
            raise status_refusal(400, "Invalid accountId")
        if email in self.accounts:
            raise status_refusal(409, f"Service account {email} already exists")
        return self.accounts.setdefault(email, {"email": email})

    def _create_role(self, call):
        name = f"{ROOT}/roles/{call.body['roleId']}"
        if self.roles.get(name, {}).get("deleted"):
            raise status_refusal(400, f"{name} is marked for deletion", "FAILED_PRECONDITION")
        if name in self.roles:
            raise status_refusal(409, f"A role named {name} already exists.")
        return self.roles.setdefault(name, call.body["role"])

    def _undelete_role(self, call):
        del self.roles[call.path]["deleted"]
        return self.roles[call.path]

    def _test(self, call):
        granted = [each for each in call.body["permissions"] if self.allows(call.principal, each)]
        return {"permissions": granted} if granted else {}

    def _policy(self, call=None):
        if call and call.body.get("options", {}).get("requestedPolicyVersion") != 3:
            raise status_refusal(400, "A policy with conditions needs version 3")
        etag = base64.b64encode(str(self._edition).encode()).decode()
        return {"version": 1, "etag": etag, "bindings": self.bindings}

    def _set_policy(self, call):
        policy = call.body["policy"]
        if policy.get("etag") != self._policy()["etag"]:
            raise status_refusal(409, "There were concurrent policy changes.", "ABORTED")
        for binding in policy["bindings"]:
            if "condition" in binding and policy.get("version") != 3:
                raise status_refusal(400, "A policy with conditions needs version 3")
            custom = self.roles.get(binding["role"], {"deleted": True})
            if binding["role"] not in _ROLES and custom.get("deleted"):
                raise status_refusal(400, f"Role {binding['role']} does not exist.")
        self.bindings, self._edition = policy["bindings"], self._edition + 1
        return self._policy()

    def _import_key(self, call):
        if call.path != f"users/{call.principal}":
            raise status_refusal(403, "End user credentials must match the user in the request.")
        name = "sa_1077" if call.principal == ROBOT else re.sub(r"\W", "_", call.principal)
        self.profiles[name] = call.body["key"]
        return {"loginProfile": {"posixAccounts": [{"username": name, "primary": True}]}}


def _holds(condition, resource):
    """The one form of CEL that this knows."""
    if not condition:
        return True
    form = r"resource\.name\.extract\('(.*)\{\w+\}'\)\.startsWith\('(.*)'\)"
    before, start = re.fullmatch(form, condition["expression"]).groups()
    return resource.partition(before)[2].startswith(start)
