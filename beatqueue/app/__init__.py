"""`beatqueue.Celery` and `beatqueue:Loader`: an app with beatqueue's defaults."""
