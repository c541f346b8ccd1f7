from lakit.cli import main

main()
