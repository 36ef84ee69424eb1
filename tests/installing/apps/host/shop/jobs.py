from django_q.conf import Conf


def which_cluster():
    """A task of the host's own."""
    with open("jobs.log", "a") as log:
        print(Conf.CLUSTER_NAME, file=log)
