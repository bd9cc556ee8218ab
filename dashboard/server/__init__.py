"""The process behind the pages: who may reach it, and the store that visitors share."""
