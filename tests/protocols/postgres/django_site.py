"""A Django project in one file, with the applications that a new project has, and one test."""

import os
import sys

import django
from django.conf import settings
from django.core.management import execute_from_command_line
from django.test import TransactionTestCase

settings.configure(
    SECRET_KEY="fake",
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ["auth", "contenttypes", "sessions", "sites"]],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}},
)
django.setup()


class Groups(TransactionTestCase):
    def test_one_is_made_and_deleted(self):
        groups = django.apps.apps.get_model("auth", "Group").objects
        groups.create(name="staff")
        self.assertEqual([group.name for group in groups.iterator()], ["staff"])
        groups.all().delete()
        self.assertEqual(groups.count(), 0)


if __name__ == "__main__":
    execute_from_command_line(sys.argv)
