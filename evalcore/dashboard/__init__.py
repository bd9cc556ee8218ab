"""The Streamlit app: pages and widgets only. Every number, verdict and query comes from the layers below."""
