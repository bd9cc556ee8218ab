"""Users' tables, texts, arrays and images as clean values, or an error that names the cause."""
