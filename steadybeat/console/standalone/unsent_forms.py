"""Keeps what someone has typed when their short session from single sign-on ends under them."""

from django.http import HttpRequest, HttpResponse

from steadybeat.console.pages.login import is_returning
from steadybeat.console.standalone.middleware import Handler
from steadybeat.console.ui.links import url_of
from steadybeat.console.ui.rendering import is_refresh, render


def middleware(get_response: Handler) -> Handler:
    def answer(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if request.method != "POST" or not is_returning(request):
            return response
        if response.status_code == 401 and is_refresh(request):
            del response["HX-Refresh"]  # A form asks for its preview, and reloading would empty it.
        elif response.get("Location", "").startswith(f"{url_of(request, 'login')}?"):
            # Without a redirect the browser still has the form, and sends it again on a reload.
            return render(request, "session_ended", {}, status=403)
        return response

    return answer
