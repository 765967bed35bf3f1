"""Single sign-on through OpenID Connect. Only `provider` and `id_token` need the extra `sso`."""
