from evseg.cli import main

main()
