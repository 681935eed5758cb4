"""Other people's programs: a command line in, a parsed result out."""
