from knowlab.cli import main

main()
