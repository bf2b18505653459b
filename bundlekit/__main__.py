from bundlekit._cli.main import main

main()
