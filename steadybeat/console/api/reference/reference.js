const reference = document.getElementById("reference");

SwaggerUIBundle({
  domNode: reference,
  url: "openapi.json",
  deepLinking: true,
  validatorUrl: null,
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = reference.dataset.csrfToken;
    return request;
  },
});
