"""django-oauth-toolkit, whose user is signed in at once. Run it in an empty folder. It prints its MCP URL."""

import json
import secrets

import django
from django.conf import settings
from django.core.management import call_command
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, JsonResponse

settings.configure(
    SECRET_KEY=secrets.token_hex(),
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    LOGIN_URL="/login",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "oauth2_provider"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    STATIC_URL="/static/",
    # Without IMMEDIATE, SQLite fails the second of two writers at once.
    DATABASES={
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "OPTIONS": {"transaction_mode": "IMMEDIATE"}}
    },
    OAUTH2_PROVIDER={
        "DCR_ENABLED": True,
        "DCR_REGISTRATION_PERMISSION_CLASSES": ["oauth2_provider.dcr.AllowAllDCRPermission"],
    },
)
django.setup()

from django.contrib.auth import get_user_model, login  # noqa: E402
from django.shortcuts import redirect  # noqa: E402
from django.urls import include, path  # noqa: E402
from oauth2_provider.views.generic import ProtectedResourceMetadataView  # noqa: E402

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "django", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "ada"}]},
}


class Mcp(ProtectedResourceMetadataView):
    def post(self, request: HttpRequest) -> HttpResponse:
        message = json.loads(request.body)
        if "id" not in message:
            return HttpResponse(status=202)
        result = RESULTS.get(message["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        return JsonResponse({"jsonrpc": "2.0", "id": message["id"], **outcome})


def sign_in(request: HttpRequest) -> HttpResponse:
    login(request, get_user_model().objects.get_or_create(username="ada")[0])
    return redirect(request.GET["next"])


urlpatterns = [path("mcp", Mcp.as_view()), path("login", sign_in), path("", include("oauth2_provider.urls"))]

call_command("migrate", verbosity=0)
run(
    "127.0.0.1",
    0,
    get_wsgi_application(),
    threading=True,
    on_bind=lambda port: print(f"http://127.0.0.1:{port}/mcp", flush=True),
)
