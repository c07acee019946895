"""Keeping one comment on a pull request up to date."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import httpx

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
        """Someone may have pasted our comment into theirs, which is not ours to edit."""
        author = comment.get("user") or {}
        try:
            return bool(author.get("login") == self._request("GET", "user")[0]["login"])
        except RefusedError:  # A workflow's or an app's token has no user.
            return author.get("type") == "Bot"

    def _request(self, method: str, path: str, body: Any = None) -> tuple[Any, bool]:
        """Return the reply, and whether another page follows."""
        headers = {"Accept": "application/vnd.github+json", "Authorization": f"Bearer {self.token}"}
        try:
            reply = httpx.request(
                method,
                f"{self.api}/{path}",
                json=body,
                headers=headers,
                timeout=_SECONDS,
                follow_redirects=True,
            )
            if reply.status_code in (401, 403, 404):
                raise RefusedError(
                    f"GitHub refused the comment (HTTP {reply.status_code}). A pull request from a "
                    "fork may not comment; otherwise give the job `pull-requests: write`."
                )
            return reply.raise_for_status().json(), "next" in reply.links
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise TrackevalError(
                f"The comment could not be written ({brief(error)}). Run the job again."
            ) from None
