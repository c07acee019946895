"""A loopback stand-in for the W&B service, for the real client to talk to.

It proves how the client behaves, not the service. It assumes that linking an artifact twice makes
one version, that adding an alias takes it from its holder, and that it asks for no file which the
artifact's previous version has under the same name and digest.
"""

import base64
import gzip
import json
import threading
from collections import defaultdict
from urllib.parse import unquote

from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, parse
from graphql.utilities import value_from_ast_untyped

from tests.kit.servers import Listener

API_KEY = "standin" + "0" * 33
TEAM, ORGANIZATION, REGISTRY = "team", "org", "wandb-registry-model"
_CREATED = "2026-01-01T00:00:00"


def _select(selections, value, fragments, variables):
    """Answer a GraphQL selection from plain dicts, whose callable values take the arguments."""
    if isinstance(value, list):
        return [_select(selections, item, fragments, variables) for item in value]
    if value is None or selections is None:
        return value
    answer = {}
    for node in selections.selections:
        conditions = [
            d.arguments[0].value for d in node.directives or () if d.name.value == "include"
        ]
        if not all(value_from_ast_untyped(each, variables) for each in conditions):
            continue
        if not isinstance(node, FieldNode):
            inner = fragments[node.name.value] if isinstance(node, FragmentSpreadNode) else node
            answer |= _select(inner.selection_set, value, fragments, variables)
            continue
        found = value.get(node.name.value)
        if callable(found):
            given = {
                a.name.value: value_from_ast_untyped(a.value, variables)
                for a in node.arguments or ()
            }
            found = found(**{name: item for name, item in given.items() if item})
        answer[(node.alias or node.name).value] = _select(
            node.selection_set, found, fragments, variables
        )
    return answer


def _page(nodes, **each):
    edges = [{"node": node, **{k: v[i] for k, v in each.items()}} for i, node in enumerate(nodes)]
    info = {"__typename": "PageInfo", "hasNextPage": False}
    return {"edges": edges, "totalCount": len(edges), "pageInfo": info}


class WandbStandIn(Listener):
    def __init__(self):
        self.runs, self.artifacts, self.files = {}, {}, {}
        self.collections = defaultdict(lambda: {"members": [], "aliases": {}})
        self.read_only, self.keeps_latest, self._deleted = False, True, set()
        self.unknown, self.received = set(), []
        self._lock = threading.Lock()
        super().__init__(lambda handler: self._handle(handler))

    def _handle(self, handler):
        body, path = handler.body(), unquote(handler.path.partition("?")[0])
        if handler.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.received.append(body)
        if path.startswith("/store/"):
            if handler.command == "PUT":
                self.files[path] = body
            return handler.reply(200 if path in self.files else 404, self.files.get(path, b""))
        if (
            handler.headers.get("Authorization")
            != "Basic " + base64.b64encode(f"api:{API_KEY}".encode()).decode()
        ):
            return handler.reply(401, b'{"errors": [{"message": "user is not logged in"}]}')
        with self._lock:
            self._base = f"http://{handler.headers['Host']}"
            if path.endswith("/file_stream"):
                answer = self._stream(path.split("/")[4], json.loads(body))
            elif path == "/graphql":
                answer = {"data": self._graphql(**json.loads(body))}
            else:
                return handler.reply(404)
        return handler.reply(200, json.dumps(answer).encode())

    def _stream(self, name, request):
        run = self.runs[name]
        for file, chunk in request.get("files", {}).items():
            if file == "wandb-history.jsonl":
                # Lines go by offset, as a retried request must not add them again.
                run["history"] |= dict(enumerate(chunk["content"], chunk["offset"]))
            elif file == "wandb-summary.json":
                run["summaryMetrics"] = chunk["content"][-1]
        if request.get("complete"):
            run["state"] = "failed" if request.get("exitcode") else "finished"
        return {}

    def _graphql(self, query, variables=None, **_):
        definitions = parse(query).definitions
        fragments = {d.name.value: d for d in definitions if isinstance(d, FragmentDefinitionNode)}
        (operation,) = (d for d in definitions if not isinstance(d, FragmentDefinitionNode))
        defaults = {
            d.variable.name.value: d.default_value and value_from_ast_untyped(d.default_value)
            for d in operation.variable_definitions or ()
        }
        user = {"id": "user", "entity": TEAM, "username": "tester", "name": "tester", "flags": "{}"}
        organization = {"name": ORGANIZATION, "orgEntity": {"name": ORGANIZATION}}
        root = {
            "viewer": user | {"teams": _page([]), "apiKeys": _page([]), "admin": False},
            "serverInfo": {"features": []},
            "entity": lambda name: {"organization": organization},
            "project": self._project,
            "model": self._project,
            "artifact": lambda id: self._artifact(id),
            "upsertBucket": self._upsert_run,
            "createRunFiles": self._create_run_files,
            "createArtifact": self._create_artifact,
            "createArtifactManifest": lambda input: self._manifest(input["artifactID"]),
            "updateArtifactManifest": lambda input: self._manifest(input["artifactManifestID"]),
            "createArtifactFiles": self._create_artifact_files,
            "commitArtifact": self._commit,
            "useArtifact": lambda input: {"artifact": self._artifact(input["artifactID"])},
            "linkArtifact": self._link,
            "addAliases": self._add_aliases,
            "updateArtifact": self._update_artifact,
        }
        self.unknown |= {node.name.value for node in operation.selection_set.selections} - set(root)
        return _select(operation.selection_set, root, fragments, defaults | (variables or {}))

    def _project(self, name, entityName=TEAM):
        if name.startswith("wandb-registry-") and name != REGISTRY:
            return None
        place = (entityName, name)
        return {
            "id": name,
            "internalId": name,
            "name": name,
            "entity": {"id": entityName, "name": entityName},
            "readOnly": self.read_only,
            "bucket": lambda name, **_: self._run(name),
            "run": lambda name: self._run(name),
            "artifactType": lambda name: {
                "artifactCollection": lambda name: self._collection((*place, name)),
                "artifactCollections": lambda **_: _page(
                    [
                        found
                        for key in list(self.collections)
                        if key[:2] == place and (found := self._collection(key))
                    ]
                ),
            },
            "artifactCollection": lambda name: self._collection((*place, name)),
            "artifactCollectionMembership": lambda name: self._member(
                (*place, name.split(":")[0]), name.split(":")[1]
            ),
        }

    def delete_run(self, name):
        """W&B never takes the id again."""
        del self.runs[name]
        self._deleted.add(name)

    def history(self, name):
        return [json.loads(line) for _, line in sorted(self.runs[name]["history"].items())]

    def _run(self, name):
        if not (run := self.runs.get(name)):
            return None
        rows = self.history(name)
        return run | {
            "project": self._project(run["modelName"], run["entityName"]),
            "projectId": 1,
            "user": {"name": "tester", "username": "tester"},
            "historyLineCount": len(rows),
            "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]),
            "historyKeys": {"lastStep": rows[-1]["_step"]} if rows else {},
            "wandbConfig": '{"t": 1}',
        }

    def _upsert_run(self, input):
        given = {key: value for key, value in input.items() if value}
        if (name := given.get("name") or given["id"]) in self._deleted:
            self.unknown.add(f"the id of the deleted run {name}")
        new = {"id": name, "history": {}, "summaryMetrics": "{}", "config": "{}", "tags": []}
        new |= {"entityName": TEAM, "logLineCount": 0, "eventsLineCount": 0, "eventsTail": "[]"}
        self.runs.setdefault(name, new | {"state": "running"}).update(given)
        return {"bucket": self._run(name), "inserted": True}

    def _create_run_files(self, input):
        address = f"{self._base}/store/{input['runName']}"
        files = [{"name": name, "uploadUrl": f"{address}/{name}"} for name in input["files"]]
        return {"runID": input["runName"], "uploadHeaders": [], "files": files}

    def _collection(self, key):
        if not (members := self.collections[key]["members"]):
            return None
        versions = [f"v{index}" for index in range(len(members))]
        return self._named(key) | {
            "id": key[2],
            "createdAt": _CREATED,
            "defaultArtifactType": {"name": "model"},
            "tags": _page([]),
            "artifacts": lambda **_: _page(
                [self._artifact(id) for id in members], version=versions
            ),
            "artifactMembership": lambda aliasName: self._member(key, aliasName),
        }

    def _named(self, key):
        kind = "ArtifactPortfolio" if key[1] == REGISTRY else "ArtifactSequence"
        return {"__typename": kind, "name": key[2], "project": self._project(key[1], key[0])}

    def _aliases(self, key, id):
        members, aliases = self.collections[key].values()
        has_latest = self.keeps_latest or key[1] != REGISTRY
        names = [f"v{members.index(id)}", *["latest"] * (members[-1] == id and has_latest)]
        names += [name for name, holder in aliases.items() if holder == id]
        named = {"__typename": "ArtifactAlias", "artifactCollection": self._named(key)}
        return [named | {"id": name, "alias": name} for name in names]

    def _member(self, key, selector):
        for index, id in enumerate(self.collections[key]["members"]):
            if selector in [each["alias"] for each in self._aliases(key, id)]:
                files = [
                    {
                        "__typename": "File",
                        "name": name,
                        "directUrl": f"{self._base}/store/{id}/{name}",
                    }
                    for name in self.artifacts[id]["names"]
                ]
                return {
                    "__typename": "ArtifactCollectionMembership",
                    "id": f"{id}-{key[2]}",
                    "versionIndex": index,
                    "createdAt": _CREATED,
                    "aliases": self._aliases(key, id),
                    "artifactCollection": self._named(key),
                    "artifact": self._artifact(id),
                    "files": _page(files),
                }
        return None

    def _artifact(self, id):
        stored = self.artifacts[id]
        source = self.collections[stored["source"]]["members"]
        holding = [key for key, each in self.collections.items() if id in each["members"]]
        return stored | {
            "__typename": "Artifact",
            "artifactSequence": self._named(stored["source"]),
            "versionIndex": source.index(id) if id in source else None,
            "artifactType": {"name": stored["artifactTypeName"]},
            "aliases": [alias for key in holding for alias in self._aliases(key, id)],
            "currentManifest": {"file": {"directUrl": f"{self._base}/store/manifests/{id}"}},
            "size": sum(
                len(self.files.get(f"/store/{id}/{name}", b"")) for name in stored["names"]
            ),
            "fileCount": len(stored["names"]),
        }

    def _create_artifact(self, input):
        source = (input["entityName"], input["projectName"], input["artifactCollectionName"])
        for id in self.collections[source]["members"]:
            if self.artifacts[id]["digest"] == input["digest"]:
                return {"artifact": self._artifact(id)}
        id = base64.b64encode(f"Artifact:{len(self.artifacts) + 1}".encode()).decode()
        fixed = {
            "requested_ttl": input.get("ttlDurationSeconds"),
            "ttlDurationSeconds": -2,
            "ttlIsInherited": True,
            "createdAt": _CREATED,
            "tags": [],
        }
        self.artifacts[id] = (
            input | fixed | {"id": id, "source": source, "state": "PENDING", "names": {}}
        )
        return {"artifact": self._artifact(id)}

    def _manifest(self, id):
        file = {"id": id, "uploadUrl": f"{self._base}/store/manifests/{id}", "uploadHeaders": []}
        return {"artifactManifest": {"id": id, "file": file}}

    def _create_artifact_files(self, input):
        nodes = []
        for file in input["artifactFiles"]:
            id, name = file["artifactID"], file["name"]
            self.artifacts[id]["names"][name] = file["md5"]
            address = f"{self._base}/store/{id}/{name}"
            for previous in self.collections[self.artifacts[id]["source"]]["members"][-1:]:
                if self.artifacts[previous]["names"].get(name) == file["md5"]:
                    self.files[f"/store/{id}/{name}"] = self.files[f"/store/{previous}/{name}"]
                    address = None
            nodes.append({"uploadUrl": address, "uploadHeaders": [], "artifact": {"id": id}})
        return {"files": _page(nodes)}

    def _commit(self, input):
        stored = self.artifacts[input["artifactID"]]
        if stored["state"] != "COMMITTED":
            stored["state"] = "COMMITTED"
            self.collections[stored["source"]]["members"].append(stored["id"])
        return {"artifact": self._artifact(stored["id"])}

    def _link(self, input):
        key = (input["entityName"], input["projectName"], input["artifactPortfolioName"])
        members = self.collections[key]["members"]
        if input["artifactID"] not in members:
            members.append(input["artifactID"])
        for each in input.get("aliases") or ():
            self.collections[key]["aliases"][each["alias"]] = input["artifactID"]
        index = members.index(input["artifactID"])
        return {"versionIndex": index, "artifactMembership": self._member(key, f"v{index}")}

    def _add_aliases(self, input):
        for each in input["aliases"]:
            key = (each["entityName"], each["projectName"], each["artifactCollectionName"])
            self.collections[key]["aliases"][each["alias"]] = input["artifactID"]
        return {"success": True}

    def _update_artifact(self, input):
        self.artifacts[input["artifactID"]] |= {
            k: input.get(k) for k in ("description", "metadata")
        }
        return {"artifact": self._artifact(input["artifactID"])}
