import click

from steadybeat.cli import project
from steadybeat.cli.commands import user
from steadybeat.cli.terminal import json_option, print_json, print_table, say, warn


@click.group()
def command() -> None:
    """Give roles to Django groups, and so to their members."""


@command.command("list")
@json_option
def list_groups(as_json: bool) -> None:
    """List the groups, with their roles."""
    project.open_ledger()
    from steadybeat.access import group_roles

    groups = group_roles.describe(group_roles.listed())
    rows = ([group.name, *user.role_cells(group.roles), str(group.member_count), ""] for group in groups)
    if as_json:
        print_json(
            [{"name": each.name, **user.role_fields(each.roles), "members": each.member_count} for each in groups]
        )
    elif not print_table(("group", "role", "teams", "members"), rows):
        say('No groups yet. Add one with "steadybeat group set-role GROUP ROLE".')


@command.command("set-role")
@click.argument("name", metavar="GROUP")
@user.role_argument
@user.team_option
@user.force_option
def set_role(name: str, role: str, team: str | None, force: bool) -> None:
    """Give a group another role, or take it away. Creates the group if need be."""
    project.open_ledger()
    from steadybeat.access import group_roles, groups

    with user.offering_force():
        is_new, is_changed = group_roles.set_role(
            name, user.parse_role(role), actor=project.actor(), team=team, force=force
        )
    user.say_role(f'the {"new " * is_new}group "{name}"', role, team, is_changed=is_changed)
    if is_new and (hint := groups.hint_for(name)):
        warn(f'there was no group "{name}"{hint}')
    user.warn_of_unknown_team(team, role)
