from reconcile.site.cli import main

main()
