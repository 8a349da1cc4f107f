"""What is kept on disk or sent as bytes: documents, their arrays, files and the journal."""
