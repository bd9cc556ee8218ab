"""One module a page. Streamlit would treat a folder called `pages` as an app of its older kind."""
