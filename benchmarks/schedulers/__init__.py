"""The scheduler beside stock beat, RedBeat and django-celery-beat."""
