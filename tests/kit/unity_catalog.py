"""A loopback stand-in for a Databricks workspace, for MLflow's real client to talk to.

Its registry keeps Unity Catalog's documented rules. Tracking goes on to a real `mlflow server`.
It proves how the client behaves, not the service.
"""

import json
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.kit.servers import FaultyProxy

TOKEN = "dapi" + "0" * 32
_REGISTRY = "/api/2.0/mlflow/unity-catalog/"


class RefusedError(Exception):
    pass


def require(condition, message, code="INVALID_PARAMETER_VALUE"):
    if not condition:
        raise RefusedError(code, message)


def _tags(tags):
    return [{"key": key, "value": value} for key, value in tags.items()]


class Workspace(FaultyProxy):
    def __init__(self, tracking_server):
        self.models, self.files = {}, {}
        super().__init__(tracking_server)
        self.fault = self._check_experiment

    @staticmethod
    def _check_experiment(request):
        is_relative = "experiments/create" in request and '"name": "/' not in request
        return 400 if is_relative else None

    def _relay(self, handler):
        address = urlsplit(handler.path)
        path = unquote(address.path)
        if path.startswith("/store/"):
            if handler.command == "PUT":
                self.files[path[6:]] = handler.body()
            return handler.reply(200, self.files[path[6:]] * (handler.command == "GET"))
        if not path.startswith((_REGISTRY, "/api/2.0/fs/")):
            return super()._relay(handler)
        given = dict(parse_qsl(address.query)) | json.loads(handler.body() or "{}")
        try:
            require(TOKEN in handler.headers["Authorization"], "Bad token", "PERMISSION_DENIED")
            answer = self._answer(handler.command, path.removeprefix(_REGISTRY), given)
        except RefusedError as error:
            refusal = dict(zip(("error_code", "message"), error.args, strict=True))
            return handler.reply(400, json.dumps(refusal).encode())
        return handler.reply(200, json.dumps(answer).encode())

    def _answer(self, method, path, given):
        if path.startswith("/api/2.0/fs/directories"):
            return self._list(path.removeprefix("/api/2.0/fs/directories").rstrip("/"))
        if path.startswith("/api/2.0/fs/"):
            return {"url": f"{self.url}/store{quote(given['path'])}"}
        if "is-databricks-sdk" in path or path.endswith("emit-lineage"):
            return {}
        kind, _, action = path.partition("/")
        if kind == "registered-models":
            return self._about_model(method, action, given)
        return self._about_version(action, given)

    def _list(self, folder):
        inside = [name[len(folder) + 1 :] for name in self.files if name.startswith(folder + "/")]
        require(inside, "No such directory", "NOT_FOUND")
        entries = [f"{folder}/{name}" for name in {name.partition("/")[0] for name in inside}]
        return {
            "contents": [
                {"path": path, "file_size": len(self.files[path])}
                if path in self.files
                else {"path": path, "is_directory": True}
                for path in entries
            ]
        }

    def _model(self, name):
        require(name in self.models, f"Model '{name}' does not exist.", "RESOURCE_DOES_NOT_EXIST")
        return self.models[name]

    def _about_model(self, method, action, given):
        if action == "search":
            return {"registered_models": [{"name": name} for name in self.models]}
        name = given["name"]
        if action == "create":
            require(name.count(".") == 2, "Please specify all three levels of the model.")
            require(name not in self.models, "It exists.", "RESOURCE_ALREADY_EXISTS")
            self.models[name] = {"aliases": {}, "versions": {}, "tags": {}}
        aliases, tags = self._model(name)["aliases"], self._model(name)["tags"]
        if action == "set-tag":
            self._set_tag(tags, given["key"], given["value"])
        elif (action, method) == ("alias", "POST"):
            aliases[given["alias"].lower()] = str(given["version"])
        elif action == "alias":
            return self._about_version("get", given | {"version": aliases[given["alias"]]})
        listed = [{"alias": alias, "version": number} for alias, number in aliases.items()]
        return {"registered_model": {"name": name, "aliases": listed, "tags": _tags(tags)}}

    def _about_version(self, action, given):
        if action == "search":
            name = re.fullmatch(r"name ?= ?'(.+)'", given["filter"])[1]
            found = self._model(name)["versions"].values()
            return {"model_versions": [each | {"tags": []} for each in found]}
        versions = self._model(given["name"])["versions"]
        number = str(given.get("version", len(versions) + 1))
        if action == "create":
            kept = {k: given.get(k) for k in ("name", "source", "run_id", "description")}
            state = {"version": number, "status": "PENDING_REGISTRATION", "tags": {}}
            versions[number] = kept | state
        require(number in versions, "No such version.", "RESOURCE_DOES_NOT_EXIST")
        version = versions[number]
        for tag in [given] if action == "set-tag" else given.get("tags", ()):
            self._set_tag(version["tags"], tag["key"], tag["value"])
        if action == "delete-tag":
            del version["tags"][given["key"]]
        elif action == "update":
            version["description"] = given["description"]
        elif action == "finalize":
            version["status"] = "READY"
        elif action == "generate-temporary-credentials":
            return {"credentials": {"storage_mode": "DEFAULT_STORAGE"}}
        elif action == "get-download-uri":
            return {"artifact_uri": "unused"}
        return {"model_version": version | {"tags": _tags(version["tags"])}}

    @staticmethod
    def _set_tag(tags, key, value):
        require(len(key) <= 255 and not re.search(r"[.,\-=/:]", key), f"Bad tag key {key}")
        require(len(value) <= 1000 and value == value.strip(), f"Bad value for the tag {key}")
        require(key in tags or len(tags) < 50, "An object can have 50 tags at most.")
        tags[key] = value
