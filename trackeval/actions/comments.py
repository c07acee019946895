"""Keeping one comment on a pull request up to date."""

import itertools
import json
import urllib.request
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from trackeval.errors import TrackevalError, brief

_SECONDS = 30


class RefusedError(TrackevalError):
    """The token may not do this, as on a pull request from a fork."""


@dataclass(frozen=True)
class Comments:
    """The comments of one pull request."""

    api: str
    repository: str
    number: int
    token: str = field(repr=False)

    def keep(self, marker: str, text: str, *, create: bool = True) -> None:
        """Replace our comment that starts with the marker, or else write one."""
        body, issues = {"body": f"{marker}\n{text}"}, f"repos/{self.repository}/issues"
        if comment := self._find(marker):
            self._request("PATCH", f"{issues}/comments/{comment}", body)
        elif create:
            self._request("POST", f"{issues}/{self.number}/comments", body)

    def _find(self, marker: str) -> int | None:
        listed = f"repos/{self.repository}/issues/{self.number}/comments?per_page=100"
        for page in itertools.count(1):
            comments, more = self._request("GET", f"{listed}&page={page}")
            for comment in comments:
                if (comment.get("body") or "").startswith(marker) and self._wrote(comment):
                    return int(comment["id"])
            if not more:
                break
        return None

    def _wrote(self, comment: dict[str, Any]) -> bool:
        """Tell whether we wrote the comment. Someone may have pasted ours into theirs."""
        author = comment.get("user") or {}
        try:
            return bool(author.get("login") == self._request("GET", "user")[0]["login"])
        except RefusedError:  # A workflow's or an app's token has no user.
            return author.get("type") == "Bot"

    def _request(self, method: str, path: str, body: Any = None) -> tuple[Any, bool]:
        """Return the reply, and whether another page follows."""
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body).encode()
        try:
            request = urllib.request.Request(f"{self.api}/{path}", content, headers, method=method)
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
            with urllib.request.urlopen(request, timeout=_SECONDS) as reply:
                return json.load(reply), 'rel="next"' in reply.headers.get("Link", "")
        except (OSError, HTTPException, ValueError) as error:
            if isinstance(error, HTTPError) and error.code in (401, 403, 404):
                raise RefusedError(
                    f"GitHub refused the comment (HTTP {error.code}). A pull request from a fork "
                    "may not comment; otherwise give the job `pull-requests: write`."
                ) from None
            raise TrackevalError(
                f"The comment could not be written ({brief(error)}). Run the job again."
            ) from None
