// The scripts of this folder are joined into one module, in the order of embedded_files.cmake.
// Text enters the page only as text nodes: the security policy forbids anything else.

function byId(id) {
  return document.getElementById(id);
}

function fromTemplate(id) {
  return byId(id).content.firstElementChild.cloneNode(true);
}
