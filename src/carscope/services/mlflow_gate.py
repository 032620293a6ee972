"""MLflow's server behind one password, for ``mlflow server --app-name carscope``.

MLflow's own authentication has no way to sign a browser in from a link. Here a client sends the
password as HTTP basic authentication, and a browser exchanges it once for a cookie.
"""

import os
import secrets
from base64 import b64encode

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from carscope.services.mlflow_server import LOGIN, SIGN_IN

# The password follows the "#", which a browser does not send, so no log holds it.
SIGN_IN_PAGE = """<!doctype html><html><body><script>
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');  // not the GenAI view
const headers = {Authorization: "Basic " + location.hash.slice(1)};
fetch(location.pathname, {method: "POST", headers}).then(() => location.replace("/#/experiments"));
</script></body></html>"""
REFUSAL = "Sign in with the address that 'carscope ui' printed."


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    authorization, session = b"Basic " + b64encode(os.environ[LOGIN].encode()), secrets.token_hex()

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp = app
        if scope["type"] != "lifespan" and scope["path"] != "/health":
            request = HTTPConnection(scope)
            cookie = f"carscope-{scope['server'][1]}"  # a host's ports share their cookies
            has_password = _matches(request.headers.get("authorization", ""), authorization)
            if scope["path"] == SIGN_IN and scope.get("method") == "GET":
                answer = HTMLResponse(SIGN_IN_PAGE)
            elif scope["path"] == SIGN_IN and has_password:
                answer = signed_in = Response(status_code=204)
                signed_in.set_cookie(cookie, session, httponly=True, samesite="lax")
            elif not (has_password or _matches(request.cookies.get(cookie, ""), session.encode())):
                answer = PlainTextResponse(REFUSAL, 401)
        await answer(scope, receive, send)

    return gate


def _matches(given: str, secret: bytes) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret)
