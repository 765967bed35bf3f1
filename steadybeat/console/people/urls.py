"""Users, groups and tokens go by their ids here, since a browser would resolve a name of one or two dots."""

from django.urls import path

from steadybeat.console.people import groups, tokens, users

patterns = [
    path("people/", users.people, name="people"),
    path("people/new/", users.new, name="person-new"),
    path("people/<str:user_id>/", users.person, name="person"),
    path("people/<str:user_id>/delete/", users.delete, name="person-delete"),
    path("groups/", groups.groups, name="groups"),
    path("groups/new/", groups.new, name="group-new"),
    path("groups/<int:group_id>/", groups.group, name="group"),
    path("tokens/", tokens.token_list, name="tokens"),
    path("tokens/new/", tokens.new, name="token-new"),
    path("tokens/<int:token_id>/revoke/", tokens.revoke, name="token-revoke"),
]
