# requires: django==5.2.20 apig-wsgi==2.20.0
import json

from apig_wsgi import make_lambda_handler
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.utils.crypto import get_random_string
from django.utils.text import slugify

settings.configure(
    SECRET_KEY="not-a-real-secret",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
)


def article(request, title):
    tokens = [get_token(request), get_random_string(32)]
    return JsonResponse({"same": slugify(title), "fresh": tokens})


urlpatterns = [path("articles/<title>", article)]
adapter = make_lambda_handler(get_wsgi_application())


def handler(event, context):
    request = {"httpMethod": "GET", "path": "/articles/Green Tea", "headers": {"Host": "127.0.0.1"}}
    return json.loads(adapter(request, context)["body"])
